-- Edits layer.py as a user would, and writes what Neovim then holds to seen.json.
local seen = {}

local function await(what, get)
  assert(vim.wait(120000, function() return get() ~= nil end, 20), "never saw " .. what)
  return get()
end

local function finding(code, words)
  return await(code .. " " .. words, function()
    return vim.iter(vim.diagnostic.get(0)):find(function(each)
      return each.code == code and each.message:find(words, 1, true)
    end)
  end)
end

local function marked(each)
  return vim.api.nvim_buf_get_text(0, each.lnum, each.col, each.end_lnum, each.end_col, {})[1]
end

local function act(title, place)
  local before = vim.b.changedtick
  vim.api.nvim_win_set_cursor(0, { place.lnum + 1, 0 })
  vim.lsp.buf.code_action({ apply = true, filter = function(action) return vim.startswith(action.title, title) end })
  await(title, function() return vim.b.changedtick ~= before or nil end)
end

local function session()
  vim.cmd.edit("layer.py")
  local padded = finding("TPU101", "300")
  seen.marked, seen.related = marked(padded), padded.user_data.lsp.relatedInformation
  seen.hints = await("a hint", function()
    local hints = vim.tbl_map(function(each) return each.inlay_hint end, vim.lsp.inlay_hint.get({ bufnr = 0 }))
    return hints[1] and hints
  end)

  vim.api.nvim_win_set_cursor(0, { padded.lnum + 1, 4 })
  vim.lsp.buf.hover()
  local popup = await("the hover", function() return vim.b.lsp_floating_preview end)
  seen.hover = table.concat(vim.api.nvim_buf_get_lines(vim.api.nvim_win_get_buf(popup), 0, -1, false), "\n")

  vim.api.nvim_buf_set_lines(0, -1, -1, false, { "@jax.jit", "def positive(x):", "    return x[x > 0]" })
  act("Suppress TPU201 on this line", finding("TPU201", ""))
  vim.cmd.write()
  act("Change WIDTH", finding("TPU101", "300"))
  vim.cmd.write()
  await("a clean file", function() return #vim.diagnostic.get(0) == 0 or nil end)
  seen.server = vim.api.nvim_get_proc_children(vim.fn.getpid())[1]
  seen.workers = {}
  for _, list in ipairs(vim.fn.glob("/proc/" .. seen.server .. "/task/*/children", false, true)) do
    vim.list_extend(seen.workers, vim.fn.split(vim.fn.readfile(list)[1] or ""))
  end
end

seen.error = select(2, pcall(session))
vim.fn.writefile({ vim.json.encode(seen) }, "seen.json")
vim.cmd("qall!")
