from abi_pin.cli import main

main()
