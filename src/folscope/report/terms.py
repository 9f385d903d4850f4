"""The terms of a page. Its script marks the first use of each, and shows the definition on hover, focus or tap."""

TERMS = {
    "transition": "a stretch in which a curve changes significantly faster, against log step, than before and after",
    "nats": "the unit of cross-entropy loss. A loss of n means a probability of exp(−n)",
    "90% CI": "a 90% confidence interval. For an accuracy it is Clopper-Pearson's, widened by any spread over seeds",
    "passes 50%": "the step, interpolated between measurements, from which accuracy stays above this level at "
    "every later measurement",
    "nearest": "a nearest-neighbour baseline, which copies the answer of the most similar training prompt",
    "induction head": "an attention head that attends to the token after an earlier occurrence of the current token",
    "prefix matching": "the share of a head's attention that goes where an induction head's would, on repeated "
    "random tokens",
    "trigram": "a baseline that predicts each token from the two before it",
    "normalised": "loss with the softmax restricted to the tokens that occur in the test set",
    "knock-out": "zero-ablation: running the model with a head's output set to zero",
    "OV positivity": "how far a head's OV circuit raises the logits of the tokens that it attends to, from −1 to 1",
    "QK positivity": "how far a head's QK circuit matches tokens with what an earlier head wrote, from −1 to 1",
    "warm-up": "the first steps, in which the learning rate rises",
    "censored": "known only to be later than the run's last step",
    "placebo": "a control branch, in which as many training tokens are replaced, but chosen at random",
}
