from grbf_service.cli import main

main()
