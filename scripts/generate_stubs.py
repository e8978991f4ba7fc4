"""Generate the Python stubs of every schema under proto/, or check with --check that the committed ones are current.

Stubs from the newest grpcio-tools do not import under protobuf 6, which users of the `kserve` package must use.
Version 1.81 suits both 6 and 7 but itself pins protobuf 6, so it is installed in a separate environment.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTOC_ENVIRONMENT = ROOT / ".venvs" / "protoc"
GENERATOR = "grpcio-tools==1.81.2"

# {schema under proto/: directory of the package that holds its stubs}
STUBS = {
    "oarlock/kserve/inference.proto": "server/oarlock/api/kserve",
    "oarlock/paddle_serving/serving_conf.proto": "server/oarlock/serving",
    "oarlock/program/program_file.proto": "server/oarlock/formats",
    "oarlock/v1/executor.proto": "client/oarlock_client",
}


def ensure_generator() -> Path:
    """The interpreter that has GENERATOR, which is installed first if it is missing."""
    python = PROTOC_ENVIRONMENT / "bin" / "python"
    if not any(PROTOC_ENVIRONMENT.glob(f"lib/*/site-packages/grpcio_tools-{GENERATOR.partition('==')[2]}.dist-info")):
        if uv := shutil.which("uv"):
            subprocess.run(
                [uv, "venv", "--quiet", "--clear", "--python", sys.executable, PROTOC_ENVIRONMENT], check=True
            )
            subprocess.run([uv, "pip", "install", "--quiet", "--python", python, GENERATOR], check=True)
        else:
            subprocess.run([sys.executable, "-m", "venv", "--clear", PROTOC_ENVIRONMENT], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", GENERATOR], check=True)
    return python


def generate_stubs(python: Path, source: str, package_directory: str) -> dict[Path, bytes]:
    """The content of each stub file, by destination path."""
    # protoc names a module after its schema's path, so map the schema to a virtual path in the destination package.
    virtual_path = Path(*Path(package_directory).parts[1:], Path(source).name)
    with tempfile.TemporaryDirectory() as output_directory:
        output_options = [f"--{plugin}_out={output_directory}" for plugin in ("python", "pyi")]
        command = [
            str(python),
            "-m",
            "grpc_tools.protoc",
            f"-I{virtual_path}={source}",
            *output_options,
            str(virtual_path),
        ]
        subprocess.run(command, check=True, cwd=ROOT / "proto")
        return {
            ROOT / package_directory / file.name: file.read_bytes() for file in Path(output_directory).rglob("*.py*")
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a stub is out of date")
    check_only = parser.parse_args().check

    python = ensure_generator()
    stale_paths = []
    for source, package_directory in STUBS.items():
        for path, content in generate_stubs(python, source, package_directory).items():
            if not path.exists() or path.read_bytes() != content:
                stale_paths.append(str(path.relative_to(ROOT)))
                if not check_only:
                    path.write_bytes(content)
    schemas = {path.relative_to(ROOT / "proto").as_posix() for path in (ROOT / "proto").rglob("*.proto")}
    if unlisted_schemas := sorted(schemas - STUBS.keys()):
        sys.exit(f"Add a row to STUBS in scripts/generate_stubs.py for: {', '.join(unlisted_schemas)}")
    if check_only and stale_paths:
        sys.exit(f"Run scripts/generate_stubs.py. Out of date: {', '.join(stale_paths)}")
    print(f"Wrote {', '.join(stale_paths)}" if stale_paths else "The stubs are up to date")


if __name__ == "__main__":
    main()
