train, dev = ({"class": "ParallelText", "path": f"{key}.pairs"} for key in ("train", "dev"))
network["encoder"].update(num_layers=1, num_heads=2)
decoder["blocks"].update(num_layers=2, num_heads=2)
optimizer["epsilon"] = 1e-3
