"""Print the time from a save to its findings, over that of a new run. `docs/speed.md` has the method.

usage: python benchmarks/editor.py [--runs N]
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient
from speed import CACHED, FIXTURES, FRESH, seconds, show

TRAINING = """
    import optax
    optimizer = optax.adamw(1e-3)
    state = optimizer.init(params)

    @jax.jit
    def step(params, state, tokens):
        gradients = jax.grad(lambda params: model.apply(params, tokens).astype("float32").var())(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    for _ in range(3):
        params, state = step(params, state, tokens)
"""
LAYER = """import jax
def tpulint_targets():
    x, w = (jax.ShapeDtypeStruct(shape, "bfloat16") for shape in ((8192, 300), (300, 8192)))
    return {"layer": (jax.jit(lambda x, w: jax.nn.gelu(x @ w).max()), (x, w))}
"""
ENCODER = (FIXTURES / "linen_encoder.py").read_text()
# For each case, its file, with a width of 300 that each save changes, and its settings.
CASES = {
    "One jitted layer": (LAYER, ""),
    "A Linen encoder": (ENCODER, ""),
    "An NNX decoder of 32 unrolled layers": ((FIXTURES / "nnx_llama.py").read_text().replace("14336", "300"), ""),
    "The encoder's training command": (ENCODER + TRAINING, '[[tool.tpulint.targets]]\ncommand = "model.py"\n'),
}
MODEL = Path("model.py")
WIDTHS = itertools.count(259)


@contextlib.asynccontextmanager
async def in_the_editor():
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: published.put_nowait(params.diagnostics))
    await client.start_io(sys.executable, "-m", "tpulint", "server")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities(), root_uri=Path.cwd().as_uri()))
    uri = MODEL.absolute().as_uri()
    client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "python", 0, "")))

    async def save(text, width):
        change = types.TextDocumentContentChangeWholeDocument(text)
        document = types.VersionedTextDocumentIdentifier(width, uri)
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        MODEL.write_text(text)
        client.text_document_did_save(types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(uri)))
        while not any(f"{width}, which" in each.message for each in await published.get()):
            pass

    yield save
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()


@contextlib.asynccontextmanager
async def in_a_terminal():
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.DEVNULL}
    process = await asyncio.create_subprocess_exec(*CACHED, "--watch", **pipes)

    async def save(text, width):
        MODEL.write_text(text)
        await process.stdout.readuntil(f"{width}, which".encode())

    yield save
    process.terminate()
    await process.wait()


async def compare(title, text, start, runs):
    """The two take turns, after a first save that starts the worker. No width comes twice, so nothing is cached."""
    MODEL.write_text(text)
    pairs = []
    async with start() as save:
        for width in itertools.islice(WIDTHS, runs + 1):
            began = time.perf_counter()
            await save(text.replace("300", str(width)), width)
            pairs.append((time.perf_counter() - began, seconds(FRESH)))
    show(title, *sorted(pairs[1:], key=lambda pair: pair[0] / pair[1])[runs // 2], "s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=9)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as cache, contextlib.chdir(work):
        os.environ.update(TPULINT_CACHE_DIR=cache, JAX_PLATFORMS="cpu")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for name, (text, settings) in CASES.items():
            Path("pyproject.toml").write_text(settings)
            asyncio.run(compare(f"{name}, a save in the editor against a new run", text, in_the_editor, runs))
            if text == ENCODER:
                asyncio.run(compare(f"{name}, a save under --watch against a new run", text, in_a_terminal, runs))


if __name__ == "__main__":
    main()
