"""Chromium and Firefox, driven by WebDriver. They open only the pages that a test gives them."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.wait import WebDriverWait
from selenium_axe_python import Axe

_QUIET = "--headless --disable-gpu --disable-quic --disable-background-networking --disable-component-update"
_PATIENCE = 110  # seconds. It is spent only when a test fails, or the machine is busy
_PROGRAMS = {"chromium": (["chromium"], "chromedriver"), "firefox": (["firefox-esr", "firefox"], "geckodriver")}


class Browser:
    """`faults` has each error that a page's script throws, and whatever its security policy blocks."""

    def __init__(self, name, downloads):
        programs, driver_name = _PROGRAMS[name]
        program, driver = next(filter(None, map(shutil.which, programs)), None), shutil.which(driver_name)
        if not (program and driver):
            pytest.skip(f"{programs[0]} and {driver_name} are not both installed")
        self.name, self.downloads = name, downloads
        options = webdriver.ChromeOptions() if name == "chromium" else webdriver.FirefoxOptions()
        options.binary_location, options.enable_bidi = program, True
        if name == "chromium":
            for argument in _QUIET.split() + (["--no-sandbox"] if os.geteuid() == 0 else []):
                options.add_argument(argument)
            options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
            self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        else:
            options.add_argument("--headless")
            options.set_preference("browser.download.folderList", 2)
            options.set_preference("browser.download.dir", str(downloads))
            options.set_preference("browser.download.viewableInternally.enabledTypes", "")
            options.set_preference("pdfjs.disabled", True)
            service = webdriver.FirefoxService(driver, service_args=["--allow-system-access"])  # to set the theme
            self.driver = webdriver.Firefox(options, service)
        self.driver.set_script_timeout(_PATIENCE)
        self.driver.script.add_preload_script(
            function_declaration="""() => {
                window.faults = [];
                for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) {
                    addEventListener(kind, (one) => faults.push(`${one.message ?? one.reason ?? one.blockedURI}`));
                }
            }"""
        )

    def open(self, url, width=1280, theme="light"):
        self.driver.get("about:blank")
        self.set_screen(width, theme)
        self.driver.get(url)

    def set_screen(self, width, theme):
        viewport = {"width": width, "height": 800}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
        if self.name == "chromium":
            features = [{"name": "prefers-color-scheme", "value": theme}]
            self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        else:
            with self.driver.context(self.driver.CONTEXT_CHROME):
                preference = "layout.css.prefers-color-scheme.content-override"
                self.driver.execute_script("Services.prefs.setIntPref(...arguments)", preference, int(theme == "light"))

    def value(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def until(self, condition):
        """A function, or an expression of JavaScript."""
        holds = condition if callable(condition) else lambda: self.value(condition)
        return WebDriverWait(self.driver, _PATIENCE, 0.25).until(lambda _: holds(), str(condition))

    def find(self, selector):
        """The first that matches, once there is one, scrolled into view."""
        found = self.until(lambda: self.value("document.querySelector(arguments[0])", selector))
        self.value("arguments[0].scrollIntoView({block: 'center'})", found)
        return found

    def texts(self, selector):
        return self.value("[...document.querySelectorAll(arguments[0])].map((one) => one.textContent.trim())", selector)

    def box(self, selector):
        return self.value("document.querySelector(arguments[0]).getBoundingClientRect().toJSON()", selector)

    def press(self, *keys):
        webdriver.ActionChains(self.driver, 0).send_keys(*keys).perform()

    def point(self, target, kind, *places, pressed=True):
        """A click or a tap, or with two places a drag. A place is a fraction of the target's width."""
        actions = ActionBuilder(self.driver, PointerInput(kind, kind), duration=0)
        first, *later = (round((place - 0.5) * (target.rect["width"] - 2)) for place in places or [0.5])
        pointer = actions.pointer_action.move_to(target, first, 0)
        if pressed:
            pointer.pointer_down()
            for x in later:
                pointer.move_to(target, (first + x) // 2, 0).move_to(target, x, 0)
            pointer.pointer_up()
        actions.perform()

    def downloaded(self, selector, name):
        file = self.downloads / name
        file.unlink(missing_ok=True)
        self.find(selector).click()
        self.until(lambda: file.exists() and file.stat().st_size and not list(self.downloads.glob("*.part")))
        return file

    def unfold(self):
        self.value("document.querySelectorAll('details').forEach((one) => (one.open = true))")
        self.until("[...document.querySelectorAll('.panel')].every((one) => one.querySelector('canvas, .intervals'))")

    def axe_violations(self):
        """Those that axe rates as serious or critical."""
        axe = Axe(self.driver)
        if not self.value("'axe' in window"):
            axe.inject()
        violations = self.driver.execute_async_script(
            "axe.run({resultTypes: ['violations']}).then((results) => arguments[0](results.violations))"
        )
        return [
            (fault["id"], fault["nodes"][0]["html"], fault["nodes"][0]["failureSummary"])
            for fault in violations
            if fault["impact"] in ("serious", "critical")
        ]
