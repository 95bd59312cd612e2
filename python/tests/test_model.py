"""Opening a model, and sharing it among threads and processes."""

import multiprocessing
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest
from conftest import FIXTURES, ROOT, SCENES, command, finish, found, python

import pix2seq_wgpu
from pix2seq_wgpu import Model


def test_the_package_and_its_command_are_of_one_release():
    assert command("--version").split()[1] == pix2seq_wgpu.__version__ == metadata.version("pix2seq-wgpu")


def test_the_example_needs_no_driver_and_imports_only_numpy():
    no_drivers = {"VK_DRIVER_FILES": "/absent", "VK_ICD_FILENAMES": "/absent"}
    printed = finish([sys.executable, ROOT / "python/examples/detect.py"], **no_drivers).stdout
    assert printed.startswith("a red square and a blue circle") and "CPU" in printed
    loaded = finish(python("import sys; print(*sys.modules)")).stdout.split()
    assert not {"PIL", "ray", "supervision", "typing_extensions"} & set(loaded)


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"model": "resnet-64"}, pix2seq_wgpu.ModelError, "resnet-640"),
        ({"model": FIXTURES / "README.md"}, pix2seq_wgpu.ModelError, "README.md"),
        ({"model": "resnet-1024"}, pix2seq_wgpu.DownloadError, "127.0.0.1"),
        ({"device": 99}, pix2seq_wgpu.DeviceError, "adapter"),
        ({"device": "cuda"}, ValueError, "auto, gpu, cpu"),
        ({"precision": "int8"}, ValueError, "f16"),
        ({"window": 33}, ValueError, "from 1 to 32"),
    ],
)
def test_bad_arguments(arguments, kind, words):
    with pytest.raises(kind, match=words):
        Model(**{"model": "shapes", "device": "cpu"} | arguments)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"confidence": 0.5}, TypeError, "unexpected keyword argument 'confidence'"),
        ({"conf": 50}, ValueError, "`conf` is 50"),
        ({"conf": "high"}, TypeError, "`conf` is 'high'"),
        ({"seed": -1}, TypeError, "`seed` is -1"),
        ({"overlap": 0.5}, ValueError, "`overlap` needs `tile`"),
        ({"task": "pose"}, ValueError, "keypoints"),
        ({"classes": "circel"}, ValueError, 'did you mean "circle"'),
        ({"classes": []}, ValueError, "`classes` is empty"),
        ({"greedy": True, "top_p": 0.5}, ValueError, "`greedy` cannot"),
        ({"task": "segment", "box": (1, 2, 3, 4)}, TypeError, "x0, y0, x1, y1, class"),
        ({"task": "segment", "boxes": [(1, 2, 3, 4, 1)]}, TypeError, "use `box`"),
    ],
)
def test_bad_options(model, array, options, kind, words):
    for pictures in array, [array]:
        with pytest.raises(kind, match=words):
            model.predict(pictures, **options)


def test_threads_share_a_model(model):
    def work(number):
        pictures = SCENES[number : number + 3]
        return found(model.predict(pictures[0].read_bytes())), [found(each) for each in model.predict(pictures)]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(18))) == [work(number) for number in range(18)]


def test_other_threads_run_during_a_call(model, array):
    model.predict(array)
    for pictures in array, [array] * 4:
        calling, saw_call, patience = threading.Event(), [], sys.getswitchinterval()
        watcher = threading.Thread(target=lambda: saw_call.append(calling.wait() and is_calling))
        watcher.start()
        # Python would otherwise hand the GIL over by itself.
        sys.setswitchinterval(100)
        try:
            is_calling = True
            calling.set()
            for _ in range(20):
                model.predict(pictures)
            is_calling = False
        finally:
            sys.setswitchinterval(patience)
        watcher.join()
        assert saw_call == [True]


def test_a_model_pickles_into_a_new_process_and_another_folder(array, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "shapes/checkpoint", "mine")
    model = Model("mine", device="cpu", precision="f32", window=2)
    monkeypatch.chdir(ROOT)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert found(pool.apply(model.predict, [array])) == found(model.predict(array))
    error = model.predict([b""], return_exceptions=True)[0]
    assert repr(pickle.loads(pickle.dumps(error))) == repr(error)


def test_a_fork_works_before_any_use_and_raises_after():
    script = """
        import multiprocessing, pickle

        def in_a_fork(work):
            global WORK
            WORK = work
            with multiprocessing.get_context("fork").Pool(1) as pool:
                try:
                    print(pool.apply_async(do_work).get(timeout=60))
                except RuntimeError as error:
                    print("spawn" in str(error))

        def do_work():
            return WORK()

        in_a_fork(lambda: len(pix2seq_wgpu.Model("shapes", device="cpu").predict(SCENE)))
        model = pix2seq_wgpu.Model("shapes", device="cpu")
        result, encoded = model.predict(SCENE, task="segment"), model.encode(SCENE)
        in_a_fork(lambda: len(result.masks))
        in_a_fork(lambda: model.predict(SCENE))
        in_a_fork(lambda: model.predict([SCENE]))
        in_a_fork(lambda: list(model.stream([SCENE])))
        in_a_fork(lambda: encoded.generate([[10]], 5))
        in_a_fork(lambda: pickle.loads(pickle.dumps(model)))
    """
    assert finish(python(script)).stdout.split() == ["3", "3"] + ["True"] * 5


@pytest.mark.parametrize(
    "work",
    [
        "model.predict([SCENE] * 200_000)",
        "while True: model.predict(content)",
        "model.encode(SCENE).generate([[10]] * 50_000, 40, temperature=1)",
        "list(model.stream(os.environ['PIX2SEQ_BUCKET_URL']))",
        "pix2seq_wgpu.Model('resnet-1333', device='cpu')",
    ],
)
def test_ctrl_c_is_answered_and_the_model_still_works(work, monkeypatch):
    script = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model, content = pix2seq_wgpu.Model("shapes", device="cpu"), open(SCENE, "rb").read()
        try:
            print("started", flush=True)
            {work}
        except KeyboardInterrupt:
            print("stopped", flush=True)
        print(len(model.predict(SCENE)))
    """
    # A server that never answers.
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("PIX2SEQ_BUCKET_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        with subprocess.Popen(python(script), stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "started\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            start = time.monotonic()
            assert process.stdout.readline() == "stopped\n" and time.monotonic() - start < 2
            assert process.stdout.read() == "3\n" and process.wait() == 0
