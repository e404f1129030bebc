from compiletui.cli import main

main()
