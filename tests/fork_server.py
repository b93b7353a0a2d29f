"""Runs the tests' shell commands without importing torch and DVC again for each of them.

The server imports the libraries once. `python`, `dvc`, `pytest` and `lossbench` on the tests' PATH
are shims. A shim sends its standard streams, arguments, working directory and environment to the
server, which forks and runs the real command with them.
"""

import _imp
import gc
import importlib
import json
import os
import runpy
import socket
import subprocess
import sys
from copy import deepcopy
from importlib.machinery import SourceFileLoader
from pathlib import Path

import numba
from dvc.utils import strictyaml
from dvc.utils.serialize import _yaml
from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
SHIM_TEMPLATE = """#!{python} -IS
import json, os, socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect({address!r})
socket.send_fds(connection, [b"!"], [0, 1, 2])
request = [{prefix!r} + sys.argv[1:], os.getcwd(), dict(os.environ)]
connection.sendall(json.dumps(request).encode() + b"\\n")
sys.exit(int(connection.recv(9) or 1))
"""
CONSOLE_SCRIPT = "-"  # as the first argument, runs the checkout's `lossbench`
PREFIX_BY_COMMAND = {
    "python": [],
    "dvc": ["-m", "dvc"],
    "pytest": ["-m", "pytest"],
    "lossbench": [CONSOLE_SCRIPT],
}
PRELOADED_MODULES = """torch torch._dynamo numba.core.registry pandas typer scipy.optimize jinja2
    psutil ruamel.yaml scipy.sparse pooch dvc.cli.parser dvc.repo dvc.repo.reproduce
    dvc.repo.experiments pygit2 joblib chardet rich.progress pydantic.main pydantic.fields
    pydantic.types annotated_types regex requests safetensors.numpy tenacity tenacity.asyncio
    typer.core typer.main filelock tokenizers pyarrow.compute pandas.io.formats.csvs dvc.cachemgr
    dvc.data_cloud dvc.repo.index dvc.repo.status dvc_data.index dulwich.porcelain fsspec
    matplotlib.backends.backend_agg hydra hydra.core.override_parser.overrides_parser omegaconf
    networkx celery dvc_task.app dvc_task.proc.manager dvc.utils.hydra dvc.config_schema
    dvc.repo.experiments.run dvc.repo.experiments.queue.celery dvc.repo.experiments.queue.tasks
    dvc.repo.metrics dvc.repo.params dvc.repo.plots dvc.repo.graph dvc.parsing dvc.stage.cache
    dvc_studio_client.post_live_metrics dvc_render scmrepo.git.backend.pygit2 configobj"""


def precompile_package():
    """Compile the checkout's modules once, for every project copy that has the same source."""
    sources = (path.read_bytes() for path in ROOT.glob("pipeline/**/*.py"))
    code_by_source = {source: compile(source, "", "exec", dont_inherit=True) for source in sources}
    compile_source = SourceFileLoader.source_to_code

    def get_code(loader, source, path, *arguments, **options):
        if source not in code_by_source:
            return compile_source(loader, source, path, *arguments, **options)
        code = code_by_source.pop(source)  # each code object gets one file name
        _imp._fix_co_filename(code, path)
        return code

    SourceFileLoader.source_to_code = get_code


def memoize_yaml_parser():
    """Parse equal texts once. A DVC command reads the same few files dozens of times."""
    parse_yaml = _yaml.parse_yaml
    data_by_text = {}

    def parse_yaml_once(text, path, typ="safe"):
        if typ != "safe":
            return parse_yaml(text, path, typ)
        if text not in data_by_text:
            data_by_text[text] = parse_yaml(text, path)
        return deepcopy(data_by_text[text])

    _yaml.parse_yaml = parse_yaml_once
    strictyaml.parse_yaml = parse_yaml_once


def preload_libraries():
    """Import and patch the libraries that every forked command inherits."""
    for name in PRELOADED_MODULES.split():
        importlib.import_module(name)
    numba.njit(lambda: 0)()
    # Drawing is half of a tiny report's time, and test_report.py covers it.
    Figure.savefig = lambda *_, **__: None
    # A real exec would never send the exit status to the shim.
    os.execv = lambda _, arguments: sys.exit(subprocess.call(arguments))


def serve_commands(shim_directory):
    """Write the shims into `shim_directory`, print "ready", and serve until killed."""
    address = str(shim_directory / "socket")
    server = socket.create_server(address, family=socket.AF_UNIX)
    for name, prefix in PREFIX_BY_COMMAND.items():
        source = SHIM_TEMPLATE.format(python=sys.executable, address=address, prefix=prefix)
        (shim_directory / name).write_text(source)
        (shim_directory / name).chmod(0o755)
    print("ready", flush=True)
    while True:
        connection, _ = server.accept()
        if os.fork() == 0:
            handle_request(connection)
            os._exit(0)
        connection.close()


def handle_request(connection):
    """Run one shim's command in this process, and send the exit status back."""
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
    for standard_descriptor, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard_descriptor)
    arguments, directory, environment = json.loads(connection.makefile().readline())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    status = 0
    try:
        run_python(*arguments)
    except SystemExit as error:
        status = error.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    if not isinstance(status, int):
        print(status, file=sys.stderr)
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    connection.sendall(b"%d" % status)


def run_python(target, *arguments):
    """Do what `python target arguments` does. `target` is "-m", `CONSOLE_SCRIPT` or a path."""
    if target == "-m":
        sys.path[0] = str(Path.cwd())
        sys.argv = list(arguments)
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    elif target == CONSOLE_SCRIPT:
        sys.path[0] = str(ROOT)
        sys.argv = ["lossbench", *arguments]
        runpy.run_module("pipeline", run_name="__main__")
    else:
        sys.path[0] = str(Path(target).parent)
        sys.argv = [target, *arguments]
        runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    preload_libraries()
    precompile_package()
    memoize_yaml_parser()
    gc.freeze()
    serve_commands(Path(sys.argv[1]))
