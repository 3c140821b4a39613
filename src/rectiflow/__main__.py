from rectiflow.cli.main import main

main()
