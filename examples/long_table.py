"""Open a run and read its long table: python long_table.py RUN"""

import sys

import folscope

table = folscope.open_run(sys.argv[1]).metrics()
names = table.query("set == 'validation' and metric == 'loss' and symbol in ['first_mention', 'later_mention']")
print(names.pivot(index="step", columns="symbol", values="value").round(2))
