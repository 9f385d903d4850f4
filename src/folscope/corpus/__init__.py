"""From rules to tokens: schemas, lexicon, test sets, outside data, the model writer and the audit."""
