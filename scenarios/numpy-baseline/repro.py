import numpy as np

values = np.linspace(0, 10, 1000)
print("numpy", np.__version__, "computed", float(np.sin(values) @ np.exp(-values)))
