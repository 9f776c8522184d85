import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest


@pytest.fixture(scope="session")
def interpreted():
    """Calls a function in a process of its own, because Triton chooses its interpreter when it is imported."""
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(exec, "import os; os.environ['TRITON_INTERPRET'] = '1'").result()
        yield lambda function, *arguments, **options: pool.submit(function, *arguments, **options).result()
