import re
import tomllib

from tpulint.engine.settings import Settings


def test_the_readme_shows_real_output(project, checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    shown = re.search(r"(?s)```\n(warning.*?)```", (checkout / "README.md").read_text())[1]
    assert project.run("fixtures/linen_encoder.py").out.startswith(shown)


def test_the_settings_in_the_docs_are_valid(checkout):
    blocks = [b for page in checkout.glob("docs/*.md") for b in re.findall(r"(?s)```toml\n(.*?)```", page.read_text())]
    tables = [tomllib.loads(block)["tool"]["tpulint"] for block in blocks]
    assert tables
    assert all(Settings().updated(table, checkout, str) != Settings() for table in tables)


def test_links_lead_somewhere(checkout):
    pages = [checkout / "README.md", *checkout.glob("docs/*.md"), *checkout.glob("rules/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+\.md)\)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []
