import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from orchestrator.reporting.outputs import Report
from tests.support.records import as_rows, simulated

HOSTILE = '"><b>x</b></script><img src=x>'
PROBE = """<script>
const errors = [];
onerror = message => errors.push(message);
onload = () => {
  const all = query => [...document.querySelectorAll(query)], tip = all("#tip")[0];
  const column = () => all(".main tbody td:nth-child(2)").map(cell => +cell.dataset.number);
  const seen = { errors, first: all("h2")[0].textContent, unsorted: column() };
  seen.tableOnScreen = all(".main")[0].getBoundingClientRect().bottom < innerHeight;
  seen.folded = all("details:not([open])").length;
  for (const order of ["down", "up"]) {
    all(".main th button")[1].click();
    seen[order] = column();
  }
  const chart = all(".chart")[0], curve = chart.querySelectorAll("g")[1];
  chart.scrollIntoView();
  const hover = () => {
    const at = curve.querySelector("polyline").points[2].matrixTransform(chart.getScreenCTM());
    const move = { bubbles: true, clientX: at.x, clientY: at.y };
    chart.dispatchEvent(new PointerEvent("pointermove", move));
    return [getComputedStyle(curve).display, tip.hidden ? "" : tip.textContent];
  };
  seen.shown = hover();
  all(".legend button")[1].click();
  seen.hidden = hover();
  seen.foreign = all("b, img").length + performance.getEntriesByType("resource").length;
  document.body.textContent = JSON.stringify(seen);
};
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_answers_first_sorts_hides_and_hovers_offline(tmp_path):
    random, skills = np.random.default_rng(0), {"er": 0.4, HOSTILE: 0.9, "scr": 0.08}
    records = [simulated(random, skills[one], method=one, source=HOSTILE) for one in skills]
    page = Report([], as_rows(*records)).page()
    (tmp_path / "page.html").write_text(page.replace("<head>", f"<head>{PROBE}"), encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1200,800 dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    command.append((tmp_path / "page.html").as_uri())
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))

    finals = [one.final_accuracy for one in records]
    assert (seen["errors"], seen["foreign"]) == ([], 0)
    assert seen["first"] == f"{HOSTILE} has the best final accuracy on test: {finals[1]:.2f}%"
    assert seen["tableOnScreen"] and seen["folded"]
    assert (seen["unsorted"], seen["up"], seen["down"][::-1]) == (finals, *[sorted(finals)] * 2)
    assert seen["shown"] == ["inline", f"{HOSTILE}: {finals[1]:.4g} at 3"]
    assert seen["hidden"][0] == "none" and HOSTILE not in seen["hidden"][1]
