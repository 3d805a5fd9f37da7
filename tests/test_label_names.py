from mvfa.tasks.label_names import match_labels

KNOWN = ["joy", "neutral", "sadness"]


def test_other_words_and_letter_cases_find_their_class_and_neighbours_do_not():
    assert match_labels(["Happy", "happy", "SAD", "calm"], KNOWN) == {"Happy": "joy", "happy": "joy", "SAD": "sadness"}


def test_two_words_of_one_table_stay_two_classes():
    assert match_labels(["happy", "Joy"], KNOWN) == {"Joy": "joy"}
