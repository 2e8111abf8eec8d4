#!/usr/bin/env bash
# Runs the Kubernetes suite on two clusters, a region and a customer's VPC, and removes what it made.
# Its arguments go to `node --test`. With `scale` it runs scale.ts against a bare API server instead.
# E2E_ONLY=standalone, fleet, healing, service, releases, recovery or regions runs that part alone.
#
# It uses the first of these that it can (docs/development.md has the details):
#   1. the clusters in E2E_REGION_KUBECONFIG and E2E_VPC_KUBECONFIG
#   2. kind, where Docker runs
#   3. cluster.sh, as root on Linux
set -euo pipefail
cd "$(dirname "$0")"
repository=$(cd ../.. && pwd)
export LOCAL_K8S_TOOLS=$repository/.tools/kubernetes
export E2E_DEADLINE_MS=${E2E_DEADLINE_MS:-240000}
# The same for every run in this checkout, so that one removes what a killed one left.
state=/tmp/syncline-kubernetes-$(printf %s "$repository" | cksum | cut -d' ' -f1)
suite=(node --test --test-timeout=1200000 --test-force-exit --test-reporter=spec "$@" kubernetes.test.ts)
trap 'exit 1' INT TERM HUP

# The suite upgrades the operator from the first tag to the second.
image=localhost/syncline
version=$(sed -n 's/^appVersion: //p' "$repository/helm/syncline-operator/Chart.yaml")
tags=("$image:$version" "$image:99.0.0")

remove_local_clusters() {
  ./cluster.sh "$state/region" down
  ./cluster.sh "$state/doomed" down
  ./cluster.sh "$state/vpc" down
  rm -rf "$state"
}

# start_local_machine NAME NETWORK COMMAND...
start_local_machine() {
  LOCAL_K8S_NET=$2 ./cluster.sh "$state/$1" "${@:3}" || { tail -n 20 "$state/$1"/logs/*.log; return 1; }
  ./cluster.sh "$state/$1" load-archive "$state/image.tar"
}

with_local_clusters() {
  remove_local_clusters
  trap remove_local_clusters EXIT
  ./build-image.sh "${SYNCLINE_BIN:-$repository/target/debug/syncline}" "$state" "${tags[@]}"
  start_local_machine region 200 up
  start_local_machine vpc 201 up
  [[ ${E2E_ONLY:-healing} != healing ]] || start_local_machine doomed 202 join "$state/vpc"
  ./cluster.sh "$state/region" link "$state/vpc"
  export E2E_REGION_KUBECONFIG=$state/region/cluster/admin.kubeconfig
  export E2E_VPC_KUBECONFIG=$state/vpc/cluster/admin.kubeconfig
  export E2E_IMAGE=$image E2E_HOST_ADDRESS=10.200.0.1
  export E2E_LOCAL_CLUSTERS=$state
  export E2E_SIGNAL_API_SERVER="$PWD/cluster.sh $state/region signal-api"
  ./cluster.sh "$state/region" exec "${suite[@]}"
}

remove_kind_clusters() {
  kind delete clusters syncline-region syncline-vpc
  rm -rf "$state"
}

with_kind() {
  remove_kind_clusters
  trap remove_kind_clusters EXIT
  mkdir -p "$state"
  docker build --tag "${tags[0]}" --tag "${tags[1]}" "$repository"
  for name in region vpc; do
    kind create cluster --name "syncline-$name" --kubeconfig "$state/$name" --wait 5m
    kind load docker-image --name "syncline-$name" "${tags[@]}"
  done
  export E2E_REGION_KUBECONFIG=$state/region E2E_VPC_KUBECONFIG=$state/vpc E2E_IMAGE=$image
  E2E_HOST_ADDRESS=$(docker inspect --format '{{.NetworkSettings.Networks.kind.Gateway}}' syncline-region-control-plane)
  export E2E_HOST_ADDRESS
  "${suite[@]}"
}

if [[ ${1:-} == scale ]]; then
  remove_local_clusters
  trap remove_local_clusters EXIT
  ./cluster.sh "$state/region" up --api-only
  ./cluster.sh "$state/region" exec node scale.ts "${@:2}"
elif [[ -n ${E2E_REGION_KUBECONFIG:-} ]]; then
  "${suite[@]}"
elif docker info &>/dev/null; then
  with_kind
else
  with_local_clusters
fi
