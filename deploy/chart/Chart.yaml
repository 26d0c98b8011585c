apiVersion: v2
name: flannelette
description: flannel's daemon and CNI plugins, for a cluster that has no pod network yet
# The workflow that publishes the chart gives it the release's version.
version: 0.0.0
