#!/usr/bin/env bash
# Build the Dockerfile with neither a Docker engine nor a registry, into .cache/image. Needs root, buildah and
# debootstrap. The base is a minimal Debian with Python. If PIP_CERT names a CA bundle, the build's pip trusts it.
set -euo pipefail
cd "$(dirname "$0")/.."

store=$PWD/.cache/image
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --storage-driver vfs --root "$store/layers" --runroot "$store/run" "$@"; }

mkdir -p "$store"
if ! buildah inspect --type image localhost/oarlock-base >/dev/null 2>&1; then
    container=$(buildah from scratch)
    root=$(buildah mount "$container")
    debootstrap --variant=minbase --include=ca-certificates,python3,python3-venv bookworm "$root" >"$store/debootstrap.log"
    rm -rf "${root:?}"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,locale,man}
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm --format docker "$container" localhost/oarlock-base
fi

# Only Docker's format stores the health check.
buildah build --pull-never --format docker --build-arg BASE=localhost/oarlock-base \
    ${PIP_CERT:+--secret "id=ca_bundle,src=$PIP_CERT"} --tag localhost/oarlock .
buildah rmi --prune >/dev/null
buildah images
