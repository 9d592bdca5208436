from gift_verl.cli import main

main()
