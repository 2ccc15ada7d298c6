#!/bin/sh
# Make a base image from Debian's packages, for machines that reach no container registry.
#
#   images/make-base.sh [TAG [MIRROR]]     then: cumatrix run --runtime docker --base-image TAG
#
# Needs mmdebstrap and the docker command. Bookworm, because later releases have a glibc that refuses
# old torch libraries.
set -eu

tag=${1:-cumatrix-base:bookworm}
[ $# -eq 0 ] || shift

for tool in mmdebstrap docker; do
    command -v "$tool" >/dev/null || { echo "$0: $tool isn't installed. Install it and run this again." >&2; exit 2; }
done

# Not a pipe: docker would import half an archive if mmdebstrap failed.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mmdebstrap --quiet --variant=apt bookworm "$work/base.tar" "$@"
docker import --change 'CMD ["/bin/sh"]' "$work/base.tar" "$tag" >/dev/null
echo "$tag"
