"""Takes the README's picture: `gift-verl inspect` on the demo's model and task, in headless Chromium."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from gift_verl.tasks.counting import write_problems

with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    data, view = Path(scratch, "train.parquet"), Path(scratch, "view.html")
    write_problems(data, Path(scratch, "held_out.parquet"))
    arguments = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--data", data, "--out", view, "--recipe", "demo"]
    subprocess.run([sys.executable, "-m", "gift_verl", "inspect", *arguments, "--max-new-tokens", "16"], check=True)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1240, "height": 800})
    page.goto(view.as_uri())
    page.locator("#responses .token").nth(4).hover()
    page.screenshot(path="assets/token_view.png")
