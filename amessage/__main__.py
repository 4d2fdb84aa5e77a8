"""Makes `python -m amessage` the same as the `amessage` command."""

from amessage.cli.main import main

main()
