from askagain.cli import main

main()
