from clstance_cli.main import main

main()
