"""Compares forward passes of PaddleDetection's models with Paddle's, eagerly and converted with `full_graph=True`.

    python benchmarks/paddle_suite/detectors.py PADDLEDETECTION [detr ...]

Each is built from its own configuration, and has the same random weights on both sides.
"""

import json
import sys

import confinement

TOLERANCE, GOAL = 2e-4, 6
# Where a model's suppression of boxes calls Paddle's internals, its own switch for exports leaves that out.
MODELS = {
    "centernet": ("centernet/centernet_dla34_140e_coco.yml", {}),
    "detr": ("detr/detr_r50_1x_coco.yml", {}),
    "picodet": ("picodet/picodet_s_320_coco_lcnet.yml", {"eval_size": None, "PicoHeadV2": {"eval_size": None}}),
    "ppyoloe": ("ppyoloe/ppyoloe_crn_s_300e_coco.yml", {"eval_size": None, "exclude_nms": True}),
    "rtdetr": ("rtdetr/rtdetr_r18vd_6x_coco.yml", {"eval_size": None}),
    "deformable_detr": ("deformable_detr/deformable_detr_r50_1x_coco.yml", {}),
    "sparse_rcnn": ("sparse_rcnn/sparse_rcnn_r50_fpn_3x_pro100_coco.yml", {}),
    "yolox": ("yolox/yolox_nano_300e_coco.yml", {"exclude_nms": True}),
}


def run(side, name, given):
    arguments = [side, given.folder.resolve(), name, given.results.resolve()]
    status, log = confinement.run(
        "one_detector.py", arguments, given.seconds, given.paddle_site if side == "control" else None
    )
    (given.results / f"{name}.{side}.log").write_text(log)
    return status, log.splitlines()


def agrees(name, given):
    if not (given.results / f"{name}.npz").exists() and run("control", name, given)[0] != 0:
        print(f"{name:12} fails on Paddle: see {name}.control.log")
        return False
    status, lines = run("ours", name, given)
    errors = {mode: error for line in lines if line.startswith('{"') for mode, error in json.loads(line).items()}
    ending = [] if status == 0 else ["out of time"] if status is None else lines[-1:]
    print(f"{name:12}", *(f"{mode} {error:.0e}" for mode, error in errors.items()), *ending, flush=True)
    return status == 0 and all(error <= TOLERANCE for error in errors.values())


def main():
    given = confinement.options(__doc__, seconds=300)
    names = given.only or list(MODELS)
    count = sum(agrees(name, given) for name in names)
    print(f"{count} of {len(names)} agree to {TOLERANCE}.")
    return count < min(GOAL, len(names))


if __name__ == "__main__":
    sys.exit(main())
