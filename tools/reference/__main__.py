from tools.reference.pages import DIRECTORY, render_pages

DIRECTORY.mkdir(exist_ok=True)
for name, text in render_pages().items():
    (DIRECTORY / name).write_text(text, encoding="utf-8")
