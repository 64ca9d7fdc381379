"""The layers, a file for each family. `corundum.nn` exports them."""
