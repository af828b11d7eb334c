#!/usr/bin/env bash
# scripts/check-report.sh [SCREENSHOT.png]: opens a report in Chromium, which must be installed. The run's classes and
# files have markup, quotes and a leading = in their names, and its data is gone. The browser must show those names as
# text, draw every picture and curve, and need no sideways scrolling. KEEL names the program; unset, it is built.
# shellcheck disable=SC2154  # find_keel sets `keel`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"
source "$lib/manual.sh"

has chromium || fail "chromium is not installed." "Install it, as with: apt-get install chromium" 2
screenshot=${1:+$(realpath -- "$1")}
find_keel
keel=$(realpath -- "$(command -v -- "$keel")")
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
cd -- "$work"
export XDG_CACHE_HOME=$work/cache

# The page below has the same names.
for split in train val; do
  write_images "data/$split" 8
  mv "data/$split/cat" "data/$split/<img src=x onerror=alert(1)><b>猫"
  mv "data/$split/dog" "data/$split/\"dog\" & 'pup' &lt;"
  mv "data/$split/horse" "data/$split/=1+1"
done
for file in data/val/*/*.pgm; do mv -- "$file" "${file%.pgm}\" onload=\"alert(1)\"><i>.pgm"; done
"$keel" train quickstart model.arch=vit model.depth=1 data.root=data train.epochs=2 launch.threads=1 'output=<u>"run'
rm -r data
"$keel" report '<u>"run' --out report.html

# The report allows no script, so a page around it does the looking.
cat >check.html <<'HTML'
<!DOCTYPE html>
<meta charset="utf-8">
<iframe src="report.html" width="1200" height="800"></iframe>
<pre></pre>
<script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((element) => element.textContent);
  const names = ["<img src=x onerror=alert(1)><b>猫", `"dog" & 'pup' &lt;`, "=1+1"];
  const pictures = all("img");
  const checks = {
    "each class is named as text": names.every((name) => texts(".classes td:first-child").includes(name)),
    "the mistakes name those classes":
        texts("figcaption > bdi").length > 0 && texts("figcaption > bdi").every((name) => names.includes(name)),
    "the run is named as text": texts(".summary th bdi").includes('<u>"run'),
    "no name became an element or an attribute": all("b, i, u, script, [onerror], [onload]").length === 0,
    "every picture is drawn": pictures.length > 0 && pictures.every((picture) => picture.naturalWidth === 160),
    "every picture has its file's name": pictures.every((picture) => picture.alt.endsWith('"><i>.pgm')),
    "the curves are drawn": all("figure .line").length > 0 && all("figure .line").every((line) => line.getTotalLength() > 0),
    "the page fits the window": page.documentElement.scrollWidth <= page.documentElement.clientWidth,
  };
  document.querySelector("pre").textContent =
      Object.entries(checks).map(([what, holds]) => `\n${holds ? "passed" : "FAILED"}: ${what}`).join("") + "\n";
};
</script>
HTML

browser=(chromium --headless --disable-gpu --disable-background-networking "--user-data-dir=$work/profile")
((EUID != 0)) || browser+=(--no-sandbox) # which Chromium requires of root
[[ -z $screenshot ]] || "${browser[@]}" --window-size=1400,2600 "--screenshot=$screenshot" report.html 2>log
"${browser[@]}" --allow-file-access-from-files --dump-dom check.html >dom 2>log || true
grep -E '^(passed|FAILED): ' dom || fail "Chromium ran no check: $(tail -n 1 log)" "See that it starts."
! grep -q '^FAILED: ' dom || fail "the report is wrong in the browser." "The checks are above."
