"""Count the rules in one batch: python what_a_step_saw.py RUN"""

import sys

import folscope

print(folscope.open_run(sys.argv[1]).seen(step=10).rule.value_counts())
