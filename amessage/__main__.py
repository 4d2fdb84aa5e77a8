from amessage.cli.main import main

main()
