"""`make generate`."""

from tools.generated import ROOT, generated_files, stale_files

files = generated_files()
for path in stale_files(files):
    if path in files:
        path.parent.mkdir(exist_ok=True)
        path.write_text(files[path], encoding="utf-8")
    else:
        path.unlink()
    print(path.relative_to(ROOT))
