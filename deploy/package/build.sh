#!/usr/bin/env bash
# Fills dist/ with an archive and a .deb for each architecture. `make dist` runs it.
set -euo pipefail
cd "$(dirname "$0")/../.."
umask 022

nfpm=${1:?usage: build.sh PATH_OF_NFPM}
export VERSION=${VERSION:-}
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
stage=dist/stage

build() {
  CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$1" ./cmd/maas-agent
}

# The licences of what is linked in ask that their text goes with the binary.
notices() {
  local module dir file
  GOOS=linux go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/maas-agent |
    sort -u | { echo "Go $(go env GOROOT)" && cat; } | while read -r module dir; do
    find -H "$dir" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) | sort | while read -r file; do
      printf '\n==== %s: %s\n\n' "$module" "${file##*/}"
      cat "$file"
    done
  done
}

rm -rf dist
mkdir -p $stage/common/completions $stage/deb

# A build for this host tells the version that Go takes from git, and prints the completions.
build $stage/host
VERSION=$($stage/host version | cut -d ' ' -f 2)
[[ $VERSION != '(devel)' ]] || VERSION=v0.0.0-devel
if [[ ! $VERSION =~ ^v?[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?$ ]]; then
  echo "VERSION is $VERSION, and must be like v1.2.3 or v1.2.3-rc.1" >&2
  exit 2
fi
for shell in bash zsh fish; do
  $stage/host completion $shell >$stage/common/completions/maas-agent.$shell
  sed 's/maas\([-_]\)agent/maas\1intent\1agent/g' $stage/common/completions/maas-agent.$shell >$stage/deb/completion.$shell
done
notices >$stage/common/THIRD_PARTY_NOTICES
# What git ignores stays out: examples/state and deploy/compose/.env hold secrets.
if git rev-parse --git-dir >/dev/null 2>&1; then
  git ls-files -z README.md CHANGELOG.md CONTRIBUTING.md docs examples deploy schemas/*.json
else
  find README.md CHANGELOG.md CONTRIBUTING.md docs examples deploy schemas/*.json \( -name state -o -name .env \) -prune -o -type f -print0
fi | tar --null -T - -cf - | tar -C $stage/common -xf -

for arch in amd64 arm64; do
  name=maas-agent_${VERSION#v}_linux_$arch
  cp -R $stage/common "$stage/$name"
  GOOS=linux GOARCH=$arch build "$stage/$name/maas-agent"
  tar -C $stage --sort=name --owner=0 --group=0 --numeric-owner --mode=go-w,a+rX --mtime="@$SOURCE_DATE_EPOCH" -cf - "$name" |
    gzip -n >"dist/$name.tar.gz"
  cp "$stage/$name/maas-agent" $stage/deb/maas-agent
  ARCH=$arch "$nfpm" package --config deploy/package/nfpm.yaml --packager deb --target "dist/maas-intent-agent_${VERSION#v}_$arch.deb"
done

rm -rf $stage
(cd dist && sha256sum -- *.tar.gz *.deb | tee SHA256SUMS)
