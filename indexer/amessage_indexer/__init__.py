"""The daemon: it follows addresses and delivers mail to `.aea/` inboxes."""
