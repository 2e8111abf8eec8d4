#!/bin/sh
# Stands in for `syncline`. The test serves its /status, and steers it through files in $rig.
rig=$SYNCLINE_DATA_DIR/../../..
name=$SYNCLINE_CLUSTER_ID.${SYNCLINE_DATA_DIR##*/}

if [ "$1" = teardown ]; then
  echo "$ZERO_UPSTREAM_DB" >>"$rig/teardowns"
  [ -e "$rig/unreachable" ] || exit 0
  echo "SELECT drop_it();"
  exit 1
fi
if [ -e "$rig/$name.broken" ]; then
  echo "error: the disk is on fire" >&2
  exit 1
fi
{ echo "arguments=$*"; env; } >"$rig/$name.env"
echo $$ >"$rig/$name.pid"
echo "listening on http://$(cat "$rig/address")"
exec sleep 600
