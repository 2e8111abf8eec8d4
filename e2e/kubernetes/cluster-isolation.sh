# shellcheck shell=bash
# Part of cluster.sh: keeps the cluster's network, cgroups and mounts apart from the host's.

create_network() {
  ip netns add "$NAME"
  ip -n "$NAME" -batch - <<EOF
link set lo up
link add node0 type bridge
address add $NODE_IP/24 dev node0
link set node0 up
route add $SERVICE_CIDR dev node0 src $NODE_IP
EOF
}

# One cgroup per hierarchy, below the caller's own so that its limits still apply.
# The cluster sees these as its root. Records "CONTROLLERS DIRECTORY" lines.
create_cgroups() {
  local controllers own dir
  while IFS=: read -r _ controllers own; do
    dir=/sys/fs/cgroup/$controllers${own%/}
    [[ -n $controllers && $controllers != name=* && -d $dir ]] || continue
    echo "$controllers $dir/$NAME" >>"$RUN/cgroups"
    mkdir -p "$dir/$NAME"
    if [[ $controllers == cpuset ]]; then
      cat "$dir/cpuset.cpus" >"$dir/$NAME/cpuset.cpus"
      cat "$dir/cpuset.mems" >"$dir/$NAME/cpuset.mems"
    fi
  done </proc/self/cgroup
}

# Runs inside the new mount namespace: nothing here is visible to the host.
isolate_mounts() {
  local controllers controller key path
  mount -t proc proc /proc
  mount --bind "$RUN/resolv.conf" /etc/resolv.conf
  mount -t tmpfs -o mode=755 tmpfs /run
  mount --bind "$RUN/var-lib" /var/lib
  mount --bind "$LOGS" /var/log
  mount --bind /dev/null /dev/kmsg # the host's kernel log is not the node's

  umount --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r controllers _; do
    mkdir "/sys/fs/cgroup/$controllers"
    mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers"
    for controller in ${controllers//,/ }; do
      [[ -e /sys/fs/cgroup/$controller ]] || ln -s "$controllers" "/sys/fs/cgroup/$controller"
    done
  done <"$RUN/cgroups"

  # Host-wide sysctls become read-only; those kubelet insists on setting become plain files.
  for path in /proc/sys/{kernel,vm,fs}; do mount --bind -o ro "$path" "$path"; done
  for key in kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes} vm/{overcommit_memory,panic_on_oom}; do
    cat "/proc/sys/$key" >"$RUN/shadow/${key##*/}"
    mount --bind "$RUN/shadow/${key##*/}" "/proc/sys/$key"
  done
  mount --make-rshared / # between the node and its pods only
}
