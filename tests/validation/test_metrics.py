import numpy as np

from gpu_seg.validation.metrics import score_masks, score_nuclei, score_spots


def parse_labels(text):
    return np.array([[0 if letter == "." else ord(letter) for letter in text]])


def test_each_category_of_table_2():
    ground_truth = parse_labels("aaaa.bbbbbb.cccddd.eeee.ffffffffff....")
    predicted = parse_labels("AAAA.BBBCCC.DDDDDD......EEEEEE.....FF.")
    score = score_nuclei(predicted, ground_truth)
    assert (score.correct, score.over, score.under, score.missed) == (1, 1, 2, 1)
    assert (score.misshapen, score.non_existing) == (1, 1)
    assert score.f1[[1, 2, 3]].tolist() == [2 * 2 / 12, 2 * 2 / 12, 2 * 1 / 12]
    assert score.accuracy == 1 / 7


def test_masks_are_scored_by_their_pixels():
    means = score_masks(parse_labels("ab......c"), parse_labels("xxx......")).compute_means()
    assert means == {"iou": 0.5, "symmetric_difference": 0.5, "hausdorff": 6}
    assert score_masks(parse_labels(".."), parse_labels("..")).iou == 1


def test_spot_matching_is_maximal():
    predicted, ground_truth = np.array([[0, 1], [0, -2]]), np.array([[0, 0], [0, 3]])
    assert score_spots(predicted, ground_truth, 2).matches == 2
