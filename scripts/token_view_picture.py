"""Takes the README's picture: `gift-verl inspect` on the demo's model and task, in headless Chromium."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    view = Path(scratch, "view.html")
    subprocess.run([sys.executable, "-m", "gift_verl", "inspect", "--recipe", "demo", "--out", view], check=True)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1240, "height": 860})
    page.goto(view.as_uri())
    page.locator(".response:has(.wrong) .token:not(.dropped)").first.click()
    page.screenshot(path="assets/token_view.png")
