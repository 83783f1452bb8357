#!/bin/bash
# standin [reset | NAME=VALUE | NAME]... sets or prints the stand-in's files, in order.
set -e
cd /sys/kernel/debug/standin
for argument; do
	case $argument in
	reset) "$0" path=rdmavt {drop,drop_after,hold,hold_after,hold_ms,completions,events,interrupts}=0 ;;
	*=*) echo "${argument#*=}" >"${argument%%=*}" ;;
	*) echo "$(<"$argument")" ;;
	esac
done
