"""Generates short Russian sentences, with case and punctuation, from word lists that a model wrote."""

import random

# ruff: noqa: RUF001, SIM905
_MEN = """Иван Пётр Сергей Андрей Фёдор Юрий Михаил Борис Григорий Эдуард Захар Яков врач учитель сосед
    брат отец дедушка шофёр художник инженер мальчик повар рыбак студент лётчик сторож кто-то""".split()
_WOMEN = """Анна Мария Ольга Елена Юлия Жанна Зоя Ксения Наташа Софья Дарья Людмила сестра мама бабушка
    девочка соседка хозяйка певица подруга тётя женщина актриса внучка дочь царица""".split()
# The feminine past tense adds one letter to each of these.
_VERBS = """купил продал увидел потерял взял спрятал выбрал искал забыл получил показал оставил бросил поднял
    держал заметил проверил отправил вернул сделал почистил уронил нарисовал объяснил хотел ждал любил
    достал положил убрал сломал открыл закрыл подарил заказал изучал съел защищал ценил""".split()
_OBJECTS = """книгу письмо хлеб яблоко машину ключ чашку шапку журнал газету билет телефон щётку ящик цветы
    сумку лампу зеркало карту флаг ружьё пальто часы деньги рыбу молоко сахар чай кофе сыр мяч стул окно
    дверь лодку шкаф подушку одеяло тетрадь ручку нож ложку вилку картину фонарь плащ овощи яйцо огурец
    кольцо юбку рубашку чемодан экран объявление песню задачу фрукты грибы бумагу верёвку что-то""".split()
_ADVERBS = """вчера сегодня утром вечером ночью зимой летом весной осенью снова быстро медленно тихо давно
    недавно уже ещё опять вдруг сразу дома здесь там рядом долго часто редко случайно наконец тоже потом
    хорошо плохо легко где-то как-то почему-то по-новому""".split()
_ASIDES = "конечно кажется наверное да нет слушай знаешь впрочем значит видимо говорят правда эх".split()
_QUESTIONS = "зачем почему когда где как разве неужели".split()
_FORMS = (
    "{who} {did} {what}.",
    "{how} {who} {did} {what}.",
    "{who} {how} {did} {what}!",
    "{aside}, {who} {did} {what}.",
    "{question} {who} {did} {what}?",
    "{what} — {how} {did} {who}.",
    "{who} {did} «{what}»…",
    "{who} не {did} {what}.",
    "{who} {did} {what} и {other}.",
)


def sentences(count: int, generator: random.Random) -> list[str]:
    """Returns `count` sentences, no two of which have the same words in the same order."""
    found: dict[str, str] = {}
    while len(found) < count:
        text = _sentence(generator)
        found.setdefault("".join(filter(str.isalpha, text.lower())), text)
    return list(found.values())


def _sentence(generator: random.Random) -> str:
    pick = generator.choice
    people, ending = pick([(_MEN, ""), (_WOMEN, "а")])
    text = pick(_FORMS).format(
        who=pick(people),
        did=pick(_VERBS) + ending,
        what=pick(_OBJECTS),
        other=pick(_OBJECTS),
        how=pick(_ADVERBS),
        aside=pick(_ASIDES),
        question=pick(_QUESTIONS),
    )
    return text[0].upper() + text[1:]
