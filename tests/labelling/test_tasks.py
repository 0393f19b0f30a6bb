from curbside.labelling.tasks import Task

TASK = Task("colour", {"red": "like a tomato", "blue": "like the sky"})


def test_adding_an_existing_class_keeps_its_description():
    assert TASK.with_classes({"Red": ""}) == TASK


def test_an_empty_description_clears_the_old_one_and_a_new_class_is_added():
    described = TASK.with_descriptions({"RED": "", " green ": " like grass "})
    assert described.classes == {"red": "", "blue": "like the sky", "green": "like grass"}
