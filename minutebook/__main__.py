from minutebook.cli.main import main

main()
