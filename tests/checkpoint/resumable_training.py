"""Trains from FOLDER/state.ckpt if that exists, and is killed while saving step KILLED_AT, if that is given."""

import os
import resource
import signal
import sys
from pathlib import Path

import dy2static as ds

path, killed_at = Path(sys.argv[1]) / "state.ckpt", int(sys.argv[2]) if sys.argv[2:] else None

ds.seed(0)
data = ds.io.TensorDataset([ds.randn([20, 4]), ds.randint(0, 3, [20])])
if path.exists():
    ds.seed(os.getpid())  # Everything must come from the checkpoint.
model = ds.nn.Sequential(ds.nn.Linear(4, 64), ds.nn.Dropout(0.3), ds.nn.ReLU(), ds.nn.Linear(64, 3))
schedule = ds.optimizer.lr.LinearWarmup(ds.optimizer.lr.CosineAnnealingDecay(0.05, 12), 3, 0.01, 0.05)
parts = {
    "model": model,
    "optimizer": (optimizer := ds.optimizer.AdamW(schedule, parameters=model.parameters())),
    "loader": (loader := ds.io.DataLoader(data, batch_size=4, shuffle=True)),
}
first_epoch = 0
if path.exists():
    state = ds.load(path)
    for name, part in parts.items():
        part.set_state_dict(state[name])
    ds.set_rng_state(state["random"])
    first_epoch = state["epoch"]


@ds.to_static(full_graph=True)
def step(x, labels):
    ds.nn.functional.cross_entropy(model(x), labels).backward()
    optimizer.step()
    optimizer.clear_grad()


for epoch in range(first_epoch, 3):
    for batch in loader:
        step(*batch)
        schedule.step()
        print(schedule.last_epoch, flush=True)
        if schedule.last_epoch == killed_at:
            # The kernel kills the process, with no chance to clean up, when half of the file is written.
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size // 2,) * 2)
        state = {name: part.state_dict() for name, part in parts.items()}
        ds.save({**state, "random": ds.get_rng_state(), "epoch": epoch}, path)
