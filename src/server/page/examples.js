// Prompts to start from. Each set has some that suit a draft model and one that suits lookup.

const FUNCTION = `def summarise(orders):
    t = 0
    largest = None
    for order in orders:
        t += order.price * order.quantity
        if largest is None or order.price > largest.price:
            largest = order
    return {"total": t, "count": len(orders), "largest": largest}`;

const LETTER =
  "Thank you for you're order. It will leave our warehouse on Monday, and should of arrived by Thursday. If nobody " +
  "is at home, the driver will leave it with a neighbor and put a card threw your door.";

export const CHAT_EXAMPLES = [
  { title: "Write code", prompt: "Write a Python function that merges two sorted lists." },
  { title: "Edit code", prompt: `Rename t to total, and show the whole function.\n\n${FUNCTION}` },
  { title: "Explain", prompt: "Explain in one paragraph why the sky is blue." },
  { title: "Proofread", prompt: `Correct the mistakes in this text.\n\n${LETTER}` },
];

export const COMPLETION_EXAMPLES = [
  { title: "A story", prompt: "Once upon a time, a hare and a tortoise" },
  { title: "Code", prompt: `${FUNCTION}\n\n\ndef summarise_refunds(refunds):` },
  { title: "An article", prompt: "The printing press changed Europe because" },
  { title: "A translation", prompt: "translate English to German: The house is wonderful." },
];
