#!/usr/bin/env bash
# Written by `amessage aea init`, which will replace it. Exit 0: nothing is unread. Exit 1: there is mail.
case $0 in */*) source "${0%/*}/amessage-check.sh" ;; *) source ./amessage-check.sh ;; esac
