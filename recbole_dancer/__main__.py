from recbole_dancer.cli.main import main

main()
