"""`make generate`."""

from tools.generated import generated_files, stale_files
from tools.sources import ROOT

# Some generated files are made from others, so one pass may leave those stale.
while stale := stale_files(files := generated_files()):
    for path in stale:
        if path in files:
            path.parent.mkdir(exist_ok=True)
            path.write_text(files[path], encoding="utf-8")
        else:
            path.unlink()
        print(path.relative_to(ROOT))
