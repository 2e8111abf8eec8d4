# shellcheck shell=bash
# Part of cluster.sh: fetches the programs.

CONDA_PACKAGES=(kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34
  kubernetes-helm=4 etcd=3.4 coredns=1.8 runc=1.4 cni-plugins=1.3)
# Unpacked, not installed: as packages they would start a service or displace
# the host's own containerd.
DEBIAN_UNPACKED=(containerd catatonit)

cmd_install() {
  local missing=() pair package program wanted="${CONDA_PACKAGES[*]} ${DEBIAN_UNPACKED[*]}"
  for pair in ip:iproute2 iptables:iptables openssl:openssl; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  if ((${#missing[@]} == 0)) && [[ $(cat "$TOOLS/installed" 2>/dev/null) == "$wanted" ]]; then
    return
  fi
  command -v micromamba >/dev/null || die "micromamba is needed to install Kubernetes"
  apt-get update -qq
  if ((${#missing[@]})); then
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
      -o DPkg::Lock::Timeout=120 "${missing[@]}" >/dev/null
  fi
  mkdir -p "$TOOLS/bin" "$TOOLS/debian"
  micromamba create -q -y -p "$TOOLS/conda" --override-channels -c conda-forge "${CONDA_PACKAGES[@]}"
  (cd "$TOOLS/debian" && apt-get download -qq -o APT::Sandbox::User=root "${DEBIAN_UNPACKED[@]}")
  for package in "$TOOLS"/debian/*.deb; do
    dpkg-deb -x "$package" "$TOOLS/debian"
    rm "$package"
  done
  for program in etcd kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl helm coredns runc; do
    ln -sf "../conda/bin/$program" "$TOOLS/bin/"
  done
  for program in containerd containerd-shim-runc-v2 ctr catatonit; do
    ln -sf "../debian/usr/bin/$program" "$TOOLS/bin/"
  done
  echo "$wanted" >"$TOOLS/installed"
}
