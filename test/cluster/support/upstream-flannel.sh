#!/bin/sh
# Stands in for upstream's flannel plugin, which no distribution packages. Like that one, it makes a config for bridge
# out of subnet.env, saves it, and runs bridge on it. It knows only the stock config, and only IPv4.
set -eu
PATH=$PATH:/usr/bin:/bin
saved=/var/lib/cni/flannel/$CNI_CONTAINERID
cat >/dev/null

case $CNI_COMMAND in
ADD)
  . /run/flannel/subnet.env
  mkdir -p "${saved%/*}"
  cat >"$saved" <<END
{
  "cniVersion": "0.3.1", "name": "cbr0", "type": "bridge", "mtu": $FLANNEL_MTU,
  "hairpinMode": true, "ipMasq": false, "isDefaultGateway": true, "isGateway": true,
  "ipam": {
    "type": "host-local",
    "ranges": [[{ "subnet": "${FLANNEL_SUBNET%.*}.0/24" }]],
    "routes": [{ "dst": "$FLANNEL_NETWORK" }]
  }
}
END
  "$CNI_PATH/bridge" <"$saved"
  ;;
DEL)
  [ -e "$saved" ] || exit 0
  trap 'rm "$saved"' EXIT
  "$CNI_PATH/bridge" <"$saved"
  ;;
*)
  echo "{ \"code\": 4, \"msg\": \"the stand-in for flannel has no $CNI_COMMAND\" }"
  exit 1
  ;;
esac
