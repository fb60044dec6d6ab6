"""These checks download models and need requirements.txt, so they run only with DY2STATIC_TEST_PRETRAINED=1."""

import os

collect_ignore_glob = [] if os.environ.get("DY2STATIC_TEST_PRETRAINED") == "1" else ["test_*.py"]
