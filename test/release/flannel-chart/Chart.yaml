apiVersion: v2
name: flannel
description: A stand-in for flannel's chart, with the names of values, containers and volumes that flannelette relies on
version: 0.0.0
