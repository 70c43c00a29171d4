import com.johnsnowlabs.nlp.embeddings.BertEmbeddings;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.sql.SparkSession;
import org.tensorflow.Graph;
import org.tensorflow.Operand;
import org.tensorflow.SavedModelBundle;
import org.tensorflow.Session;
import org.tensorflow.SessionFunction;
import org.tensorflow.Signature;
import org.tensorflow.ndarray.Shape;
import org.tensorflow.op.Ops;
import org.tensorflow.op.core.Placeholder;
import org.tensorflow.types.TFloat32;
import org.tensorflow.types.TInt32;

/** Saves a model that is only BERT's embedding lookup, and has Spark NLP import it. */
public class Repro {
    /** As in the report's Chinese model. */
    private static final int TOKENS = 21128;

    public static void main(String[] args) throws Throwable {
        Path model = Paths.get("model").toAbsolutePath();
        saveModel(model);
        saveVocabulary(model.resolve("assets"));
        SparkSession spark = SparkSession.builder()
                .master("local[1]")
                .config("spark.driver.host", "127.0.0.1")
                .config("spark.ui.enabled", false)
                .getOrCreate();
        try {
            load(model, spark);
            System.out.println("loaded a vocabulary of " + TOKENS);
        } finally {
            spark.stop();
        }
    }

    private static void saveModel(Path folder) throws Exception {
        try (Graph graph = new Graph(); Session session = new Session(graph)) {
            Ops tf = Ops.create(graph);
            Operand<TInt32> ids = input(tf, "input_ids");
            Operand<TFloat32> table = tf.variable(tf.zeros(tf.array(TOKENS, 4), TFloat32.class));
            Ops embeddings = tf.withSubScope("bert").withSubScope("embeddings");
            Signature signature = Signature.builder()
                    .input("input_ids", ids)
                    .input("attention_mask", input(tf, "attention_mask"))
                    .input("token_type_ids", input(tf, "token_type_ids"))
                    .output("last_hidden_state", embeddings.withName("Gather").gather(table, ids, tf.constant(0)))
                    .build();
            session.initialize();
            SavedModelBundle.exporter(folder.toString())
                    .withFunction(SessionFunction.create(signature, session))
                    .export();
        }
    }

    private static Operand<TInt32> input(Ops tf, String name) {
        return tf.withName(name).placeholder(TInt32.class, Placeholder.shape(Shape.of(-1, -1)));
    }

    private static void saveVocabulary(Path assets) throws Exception {
        List<String> tokens = new ArrayList<>(Arrays.asList("[PAD]", "[UNK]", "[CLS]", "[SEP]"));
        while (tokens.size() < TOKENS) {
            tokens.add("token" + tokens.size());
        }
        Files.write(Files.createDirectories(assets).resolve("vocab.txt"), tokens);
    }

    /** loadSavedModel has two parameters in 3.x, and three in 5.x. */
    private static void load(Path model, SparkSession spark) throws Throwable {
        Method load = Arrays.stream(BertEmbeddings.class.getMethods())
                .filter(method -> method.getName().equals("loadSavedModel"))
                .findFirst()
                .get();
        Object[] arguments = {model.toString(), spark, false};
        try {
            load.invoke(null, Arrays.copyOf(arguments, load.getParameterCount()));
        } catch (InvocationTargetException wrapper) {
            throw wrapper.getCause();
        }
    }
}
