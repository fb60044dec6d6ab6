"""The functions that `survey.py` tries, and their inputs. Their code is in the repositories, not here.

They were chosen before any was tried. None is dropped or replaced because of its result.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Repository(NamedTuple):
    name: str
    commit: str
    root: str | None = ""  # Where its imports start. None is the folder of each script.
    bare: tuple[str, ...] = ()  # Packages whose `__init__` is skipped, since it imports the whole library.


class Case(NamedTuple):
    repository: Repository
    path: str
    name: str
    arguments: Callable  # From the module and a generator. A method's first argument is its object.
    wrt: tuple[str, ...]  # The float inputs that it is differentiable in: a position, then any attributes.
    output: Callable | None  # What to differentiate, from the result and the arguments. None is the result.

    @property
    def title(self):
        return f"{self.repository.name.split('/')[1]}: {self.name}"


CASES = []
# A refusal names one cause. With a stand-in for the library function that it names, these are still refused.
ALSO_REFUSED = {"Simulation.diffuse_CN": "`numpy.matrix`"}


def case(repository, path, name, wrt="", output=None):
    def register(arguments):
        CASES.append(Case(repository, path, name, arguments, tuple(wrt.split()), output))
        return arguments

    return register


def near(rng, value):
    return value * rng.uniform(0.9, 1.1)


def wave(rng, n):
    return np.sin(np.linspace(0, near(rng, 40), n)) + 0.3 * rng.normal(size=n)


def blobs(rng, n, features=4, classes=3):
    labels = np.arange(n) % classes
    return rng.normal(size=(n, features)) + 3 * rng.normal(size=(classes, features))[labels], labels


def positive_definite(rng, n):
    a = rng.normal(size=(n, n))
    return a @ a.T / n + 2 * np.eye(n)


def shares(rng, *shape):
    return rng.dirichlet(np.ones(shape[-1]), size=shape[:-1])


# Filters and tracking

FILTERPY = Repository("rlabbe/filterpy", "3b51149ebc")
PADASIP = Repository("matousc89/padasip", "17bfe965b7")
AHRS = Repository("Mayitzin/ahrs", "eb99143523")
STEADY = np.eye(4) + 0.1 * np.eye(4, k=2)


def tracker(m, rng):
    kalman = m.KalmanFilter(dim_x=4, dim_z=2)
    kalman.F, kalman.H, kalman.Q = STEADY.copy(), np.eye(2, 4), near(rng, 0.01) * np.eye(4)
    return kalman


@case(FILTERPY, "filterpy/kalman/kalman_filter.py", "KalmanFilter.batch_filter", "1 0.Q")
def _(m, rng):
    return tracker(m, rng), rng.normal(size=(200, 2, 1)).cumsum(axis=0)


@case(FILTERPY, "filterpy/kalman/kalman_filter.py", "KalmanFilter.rts_smoother", "1 2")
def _(m, rng):
    kalman = tracker(m, rng)
    return kalman, *kalman.batch_filter(rng.normal(size=(200, 2, 1)).cumsum(axis=0))[:2]


@case(FILTERPY, "filterpy/kalman/kalman_filter.py", "update", "0 1 2")
def _(m, rng):
    return rng.normal(size=4), positive_definite(rng, 4), rng.normal(size=2), np.eye(2), np.eye(2, 4)


def range_and_bearing(state):
    return np.array([np.hypot(state[0], state[1]), np.arctan2(state[1], state[0])])


def coast(state, dt):
    return STEADY @ state


@case(FILTERPY, "filterpy/kalman/UKF.py", "UnscentedKalmanFilter.update", "1", lambda _, ukf, z: (ukf.x, ukf.P))
def _(m, rng):
    from filterpy.kalman import MerweScaledSigmaPoints

    ukf = m.UnscentedKalmanFilter(4, 2, 0.1, range_and_bearing, coast, MerweScaledSigmaPoints(4, 0.3, 2.0, -1.0))
    ukf.x = 10 + rng.normal(size=4)
    ukf.predict()
    return ukf, range_and_bearing(ukf.x + rng.normal(size=4))


@case(FILTERPY, "filterpy/monte_carlo/resampling.py", "systematic_resample")
@case(FILTERPY, "filterpy/monte_carlo/resampling.py", "residual_resample")
def _(m, rng):
    return (shares(rng, 2000),)


@case(FILTERPY, "filterpy/gh/gh_filter.py", "GHFilter.batch_filter", "1 0.g")
def _(m, rng):
    return m.GHFilter(0.0, 0.0, 1.0, near(rng, 0.6), 0.1), wave(rng, 2000)


def regression(rng, n, taps):
    x = rng.normal(size=(n, taps))
    return x @ rng.normal(size=taps) + 0.1 * rng.normal(size=n), x


@case(PADASIP, "padasip/filters/rls.py", "FilterRLS.run", "1 2")
def _(m, rng):
    return m.FilterRLS(8, mu=0.99, eps=0.1, w="zeros"), *regression(rng, 500, 8)


@case(PADASIP, "padasip/filters/gngd.py", "FilterGNGD.run", "1 2")
def _(m, rng):
    return m.FilterGNGD(8, mu=0.5, w="zeros"), *regression(rng, 500, 8)


@case(PADASIP, "padasip/filters/ap.py", "FilterAP.run", "1 2")
def _(m, rng):
    return m.FilterAP(8, mu=0.5, order=4, w="zeros"), *regression(rng, 300, 8)


@case(PADASIP, "padasip/detection/le.py", "learning_entropy", "0")
def _(m, rng):
    return rng.normal(size=(400, 6)).cumsum(axis=0), 30


def inertial(estimator, rng, n):
    estimator.gyr, estimator.acc = 0.2 * rng.normal(size=(n, 3)), rng.normal([0, 0, 9.8], 0.3, size=(n, 3))
    return (estimator,)


@case(AHRS, "ahrs/filters/madgwick.py", "Madgwick._compute_all", "0.gyr 0.acc")
def _(m, rng):
    return inertial(m.Madgwick(), rng, 200)


@case(AHRS, "ahrs/filters/complementary.py", "Complementary._compute_all", "0.gyr 0.acc")
def _(m, rng):
    return inertial(m.Complementary(), rng, 1000)


# Robotics and path planning

ROBOTICS = Repository("AtsushiSakai/PythonRobotics", "b38c510e08")
MODERN = Repository("NxRLab/ModernRobotics", "cbd41fdf0b", "packages/Python")
CORE = "packages/Python/modern_robotics/core.py"


@case(ROBOTICS, "PathPlanning/DynamicWindowApproach/dynamic_window_approach.py", "dwa_control")
def _(m, rng):
    config = m.Config()
    config.yaw_rate_resolution = 0.01
    return np.array([0, 0, near(rng, 0.4), near(rng, 0.5), 0]), config, np.full(2, 10.0), rng.uniform(2, 15, (15, 2))


@case(ROBOTICS, "Localization/particle_filter/particle_filter.py", "pf_localization", "0 2", lambda r, *_: r[:2])
def _(m, rng):
    marks = rng.uniform(-10, 10, (4, 2))
    seen = np.column_stack([np.hypot(*marks.T), marks])
    return 0.2 * rng.normal(size=(4, 100)), shares(rng, 1, 100), seen, np.array([[1.0], [0.1]])


@case(ROBOTICS, "Localization/extended_kalman_filter/extended_kalman_filter.py", "ekf_estimation", "0 1 2 3")
def _(m, rng):
    return rng.normal(size=(4, 1)), positive_definite(rng, 4), rng.normal(size=(2, 1)), rng.normal(size=(2, 1))


@case(ROBOTICS, "PathPlanning/PotentialFieldPlanning/potential_field_planning.py", "calc_potential_field", "0 1")
def _(m, rng):
    xs, ys = rng.uniform(5, 25, (2, 6)).tolist()
    return near(rng, 30.0), near(rng, 30.0), xs, ys, 1.5, 5.0, 0.0, 10.0


@case(ROBOTICS, "PathTracking/lqr_steer_control/lqr_steer_control.py", "solve_DARE", "0 1 2")
def _(m, rng):
    return STEADY * near(rng, 0.95), rng.uniform(0.5, 1, (4, 2)) * np.eye(4, 2, k=-2), np.eye(4), np.eye(2)


@case(ROBOTICS, "SLAM/ICPMatching/icp_matching.py", "icp_matching", "0 1")
def _(m, rng):
    m.show_animation = False
    m.MAX_ITER = 5  # Once it has converged, the sign of a rounding error decides what it prints.
    points, angle = rng.uniform(-25, 25, (2, 200)), near(rng, 0.1)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return points, turn @ points + rng.normal(0.5, 0.05, points.shape)


@case(ROBOTICS, "PathPlanning/AStar/a_star.py", "AStarPlanner.planning")
def _(m, rng):
    m.show_animation = False
    walls = [(x, y) for x in range(31) for y in range(31) if x % 30 == 0 or y % 30 == 0 or (x == 15 and y < 20)]
    planner = m.AStarPlanner(*map(list, zip(*walls, strict=True)), 2.0, 1.0)
    return planner, near(rng, 5.0), near(rng, 5.0), near(rng, 24.0), near(rng, 8.0)


def arm(m, rng):
    """The screw axes, link frames and inertias of six revolute joints."""
    axes = np.eye(3)[[2, 1, 1, 0, 1, 0]]
    screws = np.hstack([axes, np.cross(rng.uniform(-0.5, 0.5, (6, 3)), axes)]).T
    frames = np.array([m.RpToTrans(np.eye(3), rng.uniform(0, 0.4, 3)) for _ in range(7)])
    return screws, frames, np.array([np.diag(rng.uniform(0.1, 4, 6)) for _ in range(6)])


@case(MODERN, CORE, "FKinSpace", "0 2")
def _(m, rng):
    screws, frames, _ = arm(m, rng)
    return frames[0], screws, rng.normal(size=6)


@case(MODERN, CORE, "IKinBody", "3")
def _(m, rng):
    (screws, frames, _), angles = arm(m, rng), rng.uniform(0.5, 1.2, 6)
    return screws, frames[0], m.FKinBody(frames[0], screws, angles), angles + rng.normal(0, 0.05, 6), 1e-3, 1e-4


@case(MODERN, CORE, "InverseDynamics", "0 1 2")
def _(m, rng):
    screws, frames, inertias = arm(m, rng)
    return *rng.normal(size=(3, 6)), np.array([0, 0, -9.8]), rng.normal(size=6), frames, inertias, screws


@case(MODERN, CORE, "JointTrajectory", "0 1")
def _(m, rng):
    return rng.normal(size=6), rng.normal(size=6), near(rng, 4.0), 500, 5


# Fluids and other differential equations

VOLUMES = Repository("pmocz/finitevolume-python", "e55d710253")
SPH = Repository("pmocz/sph-python", "e4d8ab6fa7")
HYDRO = Repository("python-hydro/hydro_examples", "55b7750a76", None)


@case(VOLUMES, "finitevolume.py", "getFlux", "0 2 6 8")
def _(m, rng):
    return *rng.uniform(0.5, 2, (8, 128, 128)), 5 / 3


@case(VOLUMES, "finitevolume.py", "slopeLimit", "0 2 3")
def _(m, rng):
    field = rng.normal(size=(128, 128))
    return field, 1 / 128, *m.getGradient(field, 1 / 128)


@case(VOLUMES, "finitevolume.py", "applyFluxes", "0 1 2 4")
def _(m, rng):
    return *rng.normal(size=(3, 128, 128)), 1 / 128, near(rng, 1e-3)


@case(SPH, "sph.py", "getAcc", "0 1 3")
def _(m, rng):
    return 0.3 * rng.normal(size=(300, 3)), rng.normal(size=(300, 3)), 2 / 300, 0.1, 0.1, 1, 2.01, 1.0


def bump(rng, x):
    return 1 + np.exp(-near(rng, 60) * (x - near(rng, 0.5)) ** 2)


@case(HYDRO, "burgers/burgers.py", "Simulation.evolve", "0.grid.u", lambda _, run, *rest: run.grid.u)
def _(m, rng):
    grid = m.Grid1d(256, 2, bc="periodic")
    grid.u[:] = bump(rng, grid.x)
    return m.Simulation(grid), 0.8, 0.1


@case(HYDRO, "diffusion/diffusion_implicit.py", "Simulation.diffuse_CN", "0.grid.phi 1")
def _(m, rng):
    grid = m.Grid1d(512)
    grid.phi[:] = bump(rng, grid.x)
    return m.Simulation(grid), near(rng, 1e-4)


@case(HYDRO, "compressible/MOL/python/riemann.py", "riemann", "0 1 2")
def _(m, rng):
    return rng.normal([1, 0.1, 1], 0.02), rng.normal([0.125, 0.1, 0.1], 0.005), 1.4


@case(HYDRO, "multigrid/multigrid.py", "CellCenterMG1d.solve")
def _(m, rng):
    solver = m.CellCenterMG1d(64)
    solver.init_zeros()
    solver.init_RHS(bump(rng, solver.x))
    return solver, 1e-5


@case(HYDRO, "advection/weno.py", "weno", "1")
def _(m, rng):
    return 3, wave(rng, 200)


@case(HYDRO, "basic_numerics/ODEs/orbit.py", "Orbit.int_RK4", "0.u0 0.y0", lambda path, *_: (path.x, path.y))
def _(m, rng):
    return m.Orbit(1.0, near(rng, 0.3)), 0.0013, 1.0


# Sun, weather and rivers

PVLIB = Repository("pvlib/pvlib-python", "6382338a75", bare=("pvlib", "pvlib.ivtools"))
RRMPG = Repository("kratzert/RRMPG", "7de78c25ac", None)
PYETO = Repository("woodcrafty/PyETo", "79ddd88d72")
HOURS = 8760


@case(PVLIB, "pvlib/spa.py", "solar_position_numpy", "1 2")
def _(m, rng):
    return near(rng, 1.6e9) + 3600.0 * np.arange(1000), near(rng, 40.0), near(rng, -105.0), 1600, 830, 12, 67, 0.57, 1


def sun(rng):
    zenith = rng.uniform(5, 85, HOURS)
    return zenith, 1 / np.cos(np.radians(zenith))


@case(PVLIB, "pvlib/irradiance.py", "perez", "0 1 2")
def _(m, rng):
    (zenith, airmass), (diffuse, direct, azimuth) = sun(rng), rng.uniform(50, 300, (3, HOURS))
    return near(rng, 30.0), near(rng, 180.0), diffuse, 3 * direct, 1367.0, zenith, azimuth, airmass


@case(PVLIB, "pvlib/clearsky.py", "bird", "0 1 2 4")
def _(m, rng):
    return *sun(rng), near(rng, 0.15), near(rng, 0.1), rng.uniform(0.5, 3, HOURS)


@case(PVLIB, "pvlib/iam.py", "physical", "0 2")
def _(m, rng):
    return rng.uniform(0, 89, HOURS), 1.526, near(rng, 4.0)


@case(PVLIB, "pvlib/singlediode.py", "bishop88", "0 1 3")
def _(m, rng):
    return rng.uniform(0, 40, HOURS), rng.uniform(1, 8, HOURS), 1e-9, near(rng, 0.3), 300.0, 1.8


def record(rng, **fields):
    return np.array([tuple(near(rng, x) for x in fields.values())], [(name, float) for name in fields])[0]


@case(RRMPG, "rrmpg/models/gr4j_model.py", "run_gr4j", "0 1 2")
def _(m, rng):
    return rng.exponential(3, 730), rng.uniform(0, 5, 730), 0.5, 0.5, record(rng, x1=350, x2=0.5, x3=90, x4=1.7)


@case(RRMPG, "rrmpg/models/hbvedu_model.py", "run_hbvedu", "0 1 6")
def _(m, rng):
    soil = {"T_t": 0.5, "DD": 4, "FC": 170, "Beta": 3, "C": 0.03, "PWP": 110, "L": 4}
    parameters = record(rng, **soil, K_0=0.1, K_1=0.05, K_2=0.02, K_p=0.03)
    weather = rng.normal(8, 8, 730), rng.exponential(3, 730), np.arange(730) // 31 % 12
    return *weather, rng.uniform(0, 4, 12), rng.uniform(0, 18, 12), 0.0, 100.0, 3.0, 10.0, parameters


@case(PYETO, "pyeto/thornthwaite.py", "monthly_mean_daylight_hours", "0")
def _(m, rng):
    return (rng.uniform(-1, 1),)


# Finance

FINANCE = Repository("cantaro86/Financial-Models-Numerical-Methods", "585ed19462", "src")


@case(FINANCE, "src/FMNM/Solvers.py", "SOR2", "0 1")
def _(m, rng):
    return positive_definite(rng, 30), rng.normal(size=30), 1.1


@case(FINANCE, "src/FMNM/BS_pricer.py", "BS_pricer.BlackScholes", "1 2 5")
def _(m, rng):
    return "call", near(rng, 100.0), rng.uniform(60, 140, 5000), 1.0, 0.05, near(rng, 0.2)


@case(FINANCE, "src/FMNM/BS_pricer.py", "BS_pricer.LSM", "0.S0")
def _(m, rng):
    from FMNM.Parameters import Option_param
    from FMNM.Processes import Diffusion_process

    return m.BS_pricer(Option_param(near(rng, 100.0), 110.0, payoff="put"), Diffusion_process()), 30, 2000


@case(FINANCE, "src/FMNM/Processes.py", "Heston_process.path", "1 2 0.kappa")
def _(m, rng):
    return m.Heston_process(0.1, -0.3, 0.2, 0.05, near(rng, 2.0)), near(rng, 100.0), 0.04, 2000


@case(FINANCE, "src/FMNM/Kalman_filter.py", "Kalman_regression.run", "0.Y 0.var_eta", lambda _, k: k.loglikelihood)
def _(m, rng):
    x = rng.normal(size=1000)
    return (m.Kalman_regression(x, 1.2 * x + 0.3 * rng.normal(size=1000), 0.0, 1.0, near(rng, 0.01), 0.1),)


# Signals and images

SPEECH = Repository("jameslyons/python_speech_features", "e280ac2b57")
ANTROPY = Repository("raphaelvallat/antropy", "b774718e82", "src", ("antropy",))
CANNY = Repository("FienSoP/canny_edge_detector", "0e2a59710d")


@case(SPEECH, "python_speech_features/base.py", "mfcc", "0")
def _(m, rng):
    return (wave(rng, 16000),)


@case(SPEECH, "python_speech_features/base.py", "delta", "0")
def _(m, rng):
    return rng.normal(size=(500, 13)), 2


@case(SPEECH, "python_speech_features/sigproc.py", "deframesig", "0")
def _(m, rng):
    return rng.normal(size=(100, 400)), 16000, 400, 160


@case(ANTROPY, "src/antropy/entropy.py", "perm_entropy")
def _(m, rng):
    return wave(rng, 3000), 4, 1, True


@case(ANTROPY, "src/antropy/entropy.py", "_numba_sampen")
def _(m, rng):
    return wave(rng, 150), 2, near(rng, 0.2)


@case(ANTROPY, "src/antropy/fractal.py", "_higuchi_fd", "0")
def _(m, rng):
    return wave(rng, 1000), 10


@case(CANNY, "canny_edge_detector.py", "cannyEdgeDetector.non_max_suppression")
def _(m, rng):
    return m.cannyEdgeDetector([]), rng.uniform(0, 255, (64, 64)), rng.uniform(-np.pi, np.pi, (64, 64))


@case(CANNY, "canny_edge_detector.py", "cannyEdgeDetector.threshold")
def _(m, rng):
    return m.cannyEdgeDetector([]), rng.exponential(20, (256, 256)).astype(np.int32)


@case(CANNY, "canny_edge_detector.py", "cannyEdgeDetector.hysteresis")
def _(m, rng):
    return m.cannyEdgeDetector([]), rng.choice(np.array([0, 75, 255], np.int32), (96, 96), p=[0.8, 0.15, 0.05])


# Learning

SCRATCH = Repository(
    "eriklindernoren/ML-From-Scratch",
    "a2806c6732",
    bare=tuple(f"mlfromscratch.{kind}_learning" for kind in ("supervised", "unsupervised", "deep")),
)
NUMPY_ML = Repository(
    "ddbourgin/numpy-ml",
    "b0359af528",
    bare=("numpy_ml", "numpy_ml.utils", "numpy_ml.neural_nets", "numpy_ml.preprocessing"),
)
SUPERVISED = "mlfromscratch/supervised_learning"


@case(SCRATCH, "mlfromscratch/unsupervised_learning/k_means.py", "KMeans.predict")
def _(m, rng):
    return m.KMeans(3), blobs(rng, 150)[0]


@case(SCRATCH, f"{SUPERVISED}/logistic_regression.py", "LogisticRegression.fit", "1", lambda _, fit, *rest: fit.param)
def _(m, rng):
    return m.LogisticRegression(0.001), *blobs(rng, 300, 8, 2), 300


@case(SCRATCH, f"{SUPERVISED}/k_nearest_neighbors.py", "KNN.predict")
def _(m, rng):
    points, labels = blobs(rng, 150)
    return m.KNN(5), points[:30], points[30:], labels[30:]


@case(SCRATCH, f"{SUPERVISED}/adaboost.py", "Adaboost.fit")
def _(m, rng):
    points, labels = blobs(rng, 80, classes=2)
    return m.Adaboost(4), points + 3 * rng.normal(size=points.shape), 2 * labels - 1


@case(SCRATCH, f"{SUPERVISED}/naive_bayes.py", "NaiveBayes.predict")
def _(m, rng):
    model, (points, labels) = m.NaiveBayes(), blobs(rng, 300)
    model.fit(points[:150], labels[:150])
    return model, points[150:]


def markov(m, rng):
    return m.MultinomialHMM(shares(rng, 5, 5), shares(rng, 5, 8), shares(rng, 5)), rng.integers(0, 8, 150)


case(NUMPY_ML, "numpy_ml/hmm/hmm.py", "MultinomialHMM.decode")(markov)
case(NUMPY_ML, "numpy_ml/hmm/hmm.py", "MultinomialHMM._forward")(markov)


@case(NUMPY_ML, "numpy_ml/gmm/gmm.py", "GMM._E_step", "1", lambda _, model, x: model.parameters["Q"])
def _(m, rng):
    model, (points, _) = m.GMM(3), blobs(rng, 100, 2)
    model._initialize_params(points)
    return model, points


@case(NUMPY_ML, "numpy_ml/neural_nets/utils/utils.py", "conv2D", "0 1")
def _(m, rng):
    return rng.normal(size=(8, 28, 28, 4)), rng.normal(size=(3, 3, 4, 8)), 1, "same"


@case(NUMPY_ML, "numpy_ml/preprocessing/dsp.py", "DCT", "0")
def _(m, rng):
    return (wave(rng, 64),)


# Classic algorithms

CLASSIC = Repository("TheAlgorithms/Python", "f5988cc097", None)


@case(CLASSIC, "dynamic_programming/knapsack.py", "knapsack")
def _(m, rng):
    return 300, rng.integers(1, 40, 40).tolist(), rng.integers(1, 100, 40).tolist(), 40


@case(CLASSIC, "maths/sieve_of_eratosthenes.py", "prime_sieve")
def _(m, rng):
    return (int(near(rng, 20000)),)


@case(CLASSIC, "linear_algebra/lu_decomposition.py", "lower_upper_decomposition", "0")
def _(m, rng):
    return (positive_definite(rng, 40),)


@case(CLASSIC, "linear_algebra/src/conjugate_gradient.py", "conjugate_gradient", "1")
def _(m, rng):
    return positive_definite(rng, 100), rng.normal(size=(100, 1))


@case(CLASSIC, "linear_algebra/jacobi_iteration_method.py", "jacobi_iteration_method", "0 1")
def _(m, rng):
    return rng.uniform(0, 1, (40, 40)) + 40 * np.eye(40), rng.normal(size=(40, 1)), [0.0] * 40, 100


@case(CLASSIC, "graphs/dijkstra_binary_grid.py", "dijkstra")
def _(m, rng):
    return (rng.random((30, 30)) < 0.85).astype(int), (0, 0), (29, 29), True


def logistic_growth(t, y):
    return y * (1 - y) + 0.1 * np.sin(t)


@case(CLASSIC, "maths/numerical_analysis/runge_kutta.py", "runge_kutta", "1")
def _(m, rng):
    return logistic_growth, near(rng, 0.2), 0.0, 0.01, 10.0


@case(CLASSIC, "cellular_automata/conways_game_of_life.py", "new_generation")
def _(m, rng):
    return (rng.integers(0, 2, (40, 40)).tolist(),)


@case(CLASSIC, "digital_image_processing/filters/median_filter.py", "median_filter")
def _(m, rng):
    return rng.integers(0, 256, (48, 48), np.uint8), 3
