from trtdoctor.cli.main import main

main()
